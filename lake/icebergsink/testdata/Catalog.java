import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.Map;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.server.Server;

/** Serves Iceberg's own REST catalog on loopback, and prints its URL, until its input ends: Catalog NAME=VALUE... */
public class Catalog {
  public static void main(String[] args) throws Exception {
    Map<String, String> properties = new HashMap<>();
    for (String arg : args) {
      String[] pair = arg.split("=", 2);
      properties.put(pair[0], pair[1]);
    }
    JdbcCatalog catalog = new JdbcCatalog();
    catalog.initialize("walrill", properties);
    ServletContextHandler handler = new ServletContextHandler();
    handler.addServlet(new RESTCatalogServlet(new RESTCatalogAdapter(catalog)), "/*");
    Server server = new Server(new InetSocketAddress("127.0.0.1", 0));
    server.setHandler(handler);
    server.start();
    System.out.println(server.getURI());
    System.in.readAllBytes();
    System.exit(0);
  }
}
